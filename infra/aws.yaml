AWSTemplateFormatVersion: "2010-09-09"
Description: What outlives an fsl Ray cluster - network, bucket, image repository, roles and MLflow

Parameters:
  NodeImageParameter:
    Description: Ubuntu with Docker, NVIDIA's driver (R580 or later) and container toolkit, and the AWS CLI
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
  MlflowImageParameter:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64

Resources:
  # Instances have public addresses only to call out, which spares a NAT gateway.
  # No security group admits anything but another group.
  Network:
    Type: AWS::EC2::VPC
    Properties: {CidrBlock: 10.42.0.0/16, EnableDnsHostnames: true}
  Gateway:
    Type: AWS::EC2::InternetGateway
  GatewayAttachment:
    Type: AWS::EC2::VPCGatewayAttachment
    Properties: {VpcId: !Ref Network, InternetGatewayId: !Ref Gateway}
  Routes:
    Type: AWS::EC2::RouteTable
    Properties: {VpcId: !Ref Network}
  RouteOut:
    Type: AWS::EC2::Route
    DependsOn: GatewayAttachment
    Properties: {RouteTableId: !Ref Routes, DestinationCidrBlock: 0.0.0.0/0, GatewayId: !Ref Gateway}
  SubnetA:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: !Ref Network
      CidrBlock: 10.42.0.0/20
      AvailabilityZone: !Select [0, !GetAZs ""]
      MapPublicIpOnLaunch: true
  SubnetB:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: !Ref Network
      CidrBlock: 10.42.16.0/20
      AvailabilityZone: !Select [1, !GetAZs ""]
      MapPublicIpOnLaunch: true
  SubnetARoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: !Ref SubnetA, RouteTableId: !Ref Routes}
  SubnetBRoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: !Ref SubnetB, RouteTableId: !Ref Routes}

  NodeGroup:
    Type: AWS::EC2::SecurityGroup
    Properties: {GroupDescription: Ray nodes, VpcId: !Ref Network}
  NodesToNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      Description: Ray and NCCL choose their ports at random
      GroupId: !GetAtt NodeGroup.GroupId
      SourceSecurityGroupId: !GetAtt NodeGroup.GroupId
      IpProtocol: "-1"
  MlflowGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: MLflow, which has no login
      VpcId: !Ref Network
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 5000, ToPort: 5000, SourceSecurityGroupId: !GetAtt NodeGroup.GroupId}
  DatabaseGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Postgres
      VpcId: !Ref Network
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 5432, ToPort: 5432, SourceSecurityGroupId: !GetAtt MlflowGroup.GroupId}

  # data/ holds shards, state/ is FSL_STORAGE, and mlflow/ holds artifacts.
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - {Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}
  Repository:
    Type: AWS::ECR::Repository
    Properties: {EmptyOnDelete: true}

  NodePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # For the whole bucket: without it S3 answers 403, and not 404, for a missing file.
          - Effect: Allow
            Action: [s3:ListBucket]
            Resource: !GetAtt Bucket.Arn
          - Effect: Allow
            Action: [s3:GetObject]
            Resource: !Sub ${Bucket.Arn}/data/*
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
            Resource: !Sub ${Bucket.Arn}/state/*
          - Effect: Allow
            Action: [ecr:GetAuthorizationToken]
            Resource: "*"
          - Effect: Allow
            Action: [ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
            Resource: !GetAtt Repository.Arn
  # AWS's own policy for this would also let an instance read every parameter in the account.
  TunnelPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - ssm:UpdateInstanceInformation
              - ssmmessages:CreateControlChannel
              - ssmmessages:CreateDataChannel
              - ssmmessages:OpenControlChannel
              - ssmmessages:OpenDataChannel
            Resource: "*"

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}]
      ManagedPolicyArns: [!Ref NodePolicy]
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {Roles: [!Ref WorkerRole]}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}]
      ManagedPolicyArns: [!Ref NodePolicy, !Ref TunnelPolicy]
      Policies:
        - PolicyName: pack
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:PutObject, s3:DeleteObject]
                Resource: !Sub ${Bucket.Arn}/data/*
        - PolicyName: autoscale
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [ec2:DescribeInstances]
                Resource: "*"
              - Effect: Allow
                Action: [ec2:RunInstances]
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition: {StringEquals: {aws:RequestTag/ray-cluster-name: fsl}}
              - Effect: Allow
                Action: [ec2:RunInstances]
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::image/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:key-pair/ray-autoscaler*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:security-group/${NodeGroup.GroupId}
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:spot-instances-request/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:subnet/${SubnetA}
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:subnet/${SubnetB}
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
              - Effect: Allow
                Action: [ec2:CreateTags]
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition: {StringEquals: {ec2:CreateAction: RunInstances}}
              - Effect: Allow
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition: {StringEquals: {aws:ResourceTag/ray-cluster-name: fsl}}
              - Effect: Allow
                Action: [iam:PassRole]
                Resource: !GetAtt WorkerRole.Arn
              # An account's first spot request creates this role.
              - Effect: Allow
                Action: [iam:CreateServiceLinkedRole]
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/spot.amazonaws.com/*
                Condition: {StringEquals: {iam:AWSServiceName: spot.amazonaws.com}}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {Roles: [!Ref HeadRole]}

  # RDS would rotate a password of its own, under a server that reads it once.
  DatabasePassword:
    Type: AWS::SecretsManager::Secret
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      GenerateSecretString: {PasswordLength: 40, ExcludePunctuation: true}
  DatabaseSubnets:
    Type: AWS::RDS::DBSubnetGroup
    Properties: {DBSubnetGroupDescription: MLflow, SubnetIds: [!Ref SubnetA, !Ref SubnetB]}
  Database:
    Type: AWS::RDS::DBInstance
    DeletionPolicy: Snapshot
    UpdateReplacePolicy: Snapshot
    Properties:
      Engine: postgres
      DBInstanceClass: db.t4g.micro
      AllocatedStorage: "20"
      StorageType: gp3
      StorageEncrypted: true
      BackupRetentionPeriod: 7
      DBName: mlflow
      MasterUsername: mlflow
      MasterUserPassword: !Sub "{{resolve:secretsmanager:${DatabasePassword}}}"
      DBSubnetGroupName: !Ref DatabaseSubnets
      VPCSecurityGroups: [!GetAtt DatabaseGroup.GroupId]
      PubliclyAccessible: false

  MlflowRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}]
      ManagedPolicyArns: [!Ref TunnelPolicy]
      Policies:
        - PolicyName: serve
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:ListBucket]
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource: !Sub ${Bucket.Arn}/mlflow/*
              - Effect: Allow
                Action: [secretsmanager:GetSecretValue]
                Resource: !Ref DatabasePassword
  MlflowProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {Roles: [!Ref MlflowRole]}
  MlflowServer:
    Type: AWS::EC2::Instance
    DependsOn: [RouteOut, SubnetARoutes]
    # The stack fails unless the server comes to answer.
    CreationPolicy: {ResourceSignal: {Timeout: PT15M}}
    Properties:
      ImageId: !Ref MlflowImageParameter
      InstanceType: t3.medium
      IamInstanceProfile: !Ref MlflowProfile
      SubnetId: !Ref SubnetA
      SecurityGroupIds: [!GetAtt MlflowGroup.GroupId]
      Tags: [{Key: Name, Value: fsl-mlflow}]
      UserData:
        Fn::Base64: !Sub |
          #!/bin/bash
          set -euo pipefail
          trap '/opt/aws/bin/cfn-signal --exit-code $? --stack ${AWS::StackName} --resource MlflowServer --region ${AWS::Region}' EXIT
          dnf install -y aws-cfn-bootstrap python3.14
          python3.14 -m venv /opt/mlflow
          /opt/mlflow/bin/pip install --no-cache-dir \
            mlflow==3.19.0 boto3==1.45.16 sqlalchemy==2.1.11 psycopg2-binary==2.9.13

          password=$(aws secretsmanager get-secret-value --region ${AWS::Region} \
            --secret-id ${DatabasePassword} --query SecretString --output text)
          install -m 600 /dev/null /etc/mlflow.env
          cat >/etc/mlflow.env <<END
          PGPASSWORD=$password
          PGSSLMODE=require
          AWS_DEFAULT_REGION=${AWS::Region}
          MLFLOW_DISABLE_TELEMETRY=true
          MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
          END

          useradd --system --create-home mlflow
          cat >/etc/systemd/system/mlflow.service <<END
          [Service]
          User=mlflow
          WorkingDirectory=~
          EnvironmentFile=/etc/mlflow.env
          ExecStart=/opt/mlflow/bin/mlflow server --host 0.0.0.0 --port 5000 --workers 2 \
            --backend-store-uri postgresql+psycopg2://mlflow@${Database.Endpoint.Address}/mlflow \
            --artifacts-destination s3://${Bucket}/mlflow
          Restart=always
          RestartSec=5
          [Install]
          WantedBy=multi-user.target
          END
          systemctl enable --now mlflow
          curl --fail --silent --retry 60 --retry-delay 5 --retry-connrefused http://127.0.0.1:5000/health

Outputs:
  Region: {Value: !Ref AWS::Region}
  Bucket: {Value: !Ref Bucket}
  Registry: {Value: !Select [0, !Split [/, !GetAtt Repository.RepositoryUri]]}
  Repository: {Value: !GetAtt Repository.RepositoryUri}
  NodeImage: {Value: !Ref NodeImageParameter}
  NodeGroup: {Value: !GetAtt NodeGroup.GroupId}
  HeadProfile: {Value: !Ref HeadProfile}
  WorkerProfile: {Value: !Ref WorkerProfile}
  MlflowServer: {Value: !Ref MlflowServer}
  # By address, because MLflow refuses EC2's host names.
  TrackingUri: {Value: !Sub "http://${MlflowServer.PrivateIp}:5000"}
